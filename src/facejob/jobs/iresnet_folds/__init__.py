"""How the gender mix of adaptation data changes face verification, over person-level folds."""
