"""A trained model's insides for one sample, as a page or as a heat map.

writing     the writer of either; start here
trial       the model run on the sample, and its best classes
maps        any value as a map over the sample
grad_cam    which layer explains a class, and its heat map there
canvas      the sample as it is shown, and heat maps laid over it
sheets      a layer's feature maps, histogram and filters, within a budget
"""
