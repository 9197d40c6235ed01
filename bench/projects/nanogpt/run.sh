#!/bin/bash
mkdir out
python data/rhymes/prepare.py
python train.py config/small.py "$@" | tee out/train.log
