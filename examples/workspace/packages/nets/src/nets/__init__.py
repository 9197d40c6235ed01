import numpy as np


class Logistic:
    def __init__(self, features):
        self.weights = np.zeros(features)

    def __call__(self, rows):
        return 1 / (1 + np.exp(-rows @ self.weights))

    def step(self, rows, labels, lr):
        self.weights -= lr * rows.T @ (self(rows) - labels) / len(rows)
