iterations = 60
