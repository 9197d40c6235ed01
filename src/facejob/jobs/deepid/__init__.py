"""DeepID: a small CNN that learns a 160-d face feature by classifying people."""
