import sys

import numpy as np

with open(sys.argv[1]) as file:
    width = file.readline().count(",") + 1
    values = np.loadtxt(file, delimiter=",", usecols=range(1, width))
