"""`inspect`: one batch forward and back, and what its figures say about how a network will train.

samples    the batch, from files or of noise
signals    each layer's figures
verdict    where the signal or the gradient vanishes or explodes
remedies   the edits after which it doesn't
prognosis  whether a network is hopeless, for those who are about to train it
report     all of these for a model, as a table or as JSON
"""
