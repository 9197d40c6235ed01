"""`facejob ui`: a page on this machine that shows the store's runs."""
