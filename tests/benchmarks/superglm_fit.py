"""PYTHON superglm_fit.py rows.csv: superglm's seconds and test score on fr_mtpl2."""

import sys
import time

import numpy as np
import pandas as pd
import superglm
from scipy.special import xlogy

rows = pd.read_csv(sys.argv[1]).assign(Density=lambda frame: np.log(frame.Density))
train, test = rows[rows.test == 0], rows[rows.test == 1]
numbers = ["VehPower", "VehAge", "DrivAge", "BonusMalus", "Density"]
factors = ["VehBrand", "VehGas", "Area", "Region"]
seconds = []
for _ in range(2):  # the first run compiles
    features = {name: superglm.Spline() for name in numbers}
    features |= {name: superglm.Categorical() for name in factors}
    start = time.process_time()
    model = superglm.SuperGLM(family="poisson", features=features, discrete=True)
    model.fit_reml(train[numbers + factors], train.ClaimNb, offset=np.log(train.Exposure))
    seconds.append(time.process_time() - start)
y, mean = test.ClaimNb, model.predict(test[numbers + factors], offset=np.log(test.Exposure))
print(min(seconds), 200 * np.mean(xlogy(y, y / mean) - y + mean))
