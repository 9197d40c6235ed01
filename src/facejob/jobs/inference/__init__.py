"""Using a trained model: what `facejob predict` runs, and what face_eval scores with."""
