import os
import sys

import joblib
import jsonlines
from sklearn.datasets import load_digits
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import train_test_split

assert sys.version_info[:2] == (3, 12)
rows, held_rows, labels, held_labels = train_test_split(*load_digits(return_X_y=True), random_state=0)
model = SGDClassifier(random_state=0, average=True)
with jsonlines.open("metrics.jsonl", "w") as log:
    for epoch in range(int(os.environ["EPOCHS"])):
        model.partial_fit(rows, labels, classes=range(10))
        log.write({"epoch": epoch, "accuracy": model.score(held_rows, held_labels)})
joblib.dump(model, "model.joblib")
