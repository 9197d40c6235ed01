"""The kinds of store. Each is imported only when it is used."""
