from pathlib import Path

import numpy as np

tokens = np.frombuffer(b"one two buckle my shoe " * 400, np.uint8).astype(np.uint16)
tokens[:8000].tofile(Path(__file__).with_name("train.bin"))
tokens[8000:].tofile(Path(__file__).with_name("val.bin"))
