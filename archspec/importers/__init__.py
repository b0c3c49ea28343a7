"""Importing: from a PyTorch module or an ONNX, Darknet or Caffe file to a verified spec.

    run             the whole import, in order; start here
    torch, onnx     the two readers: each walks its source's operations, and calls a rule for each
    rules           the rules that both share, from operands to a result
    core            what rules work on (terms and views), and its assembly into a graph
    idioms          rewrites that merge terms into the layers that the author had in mind
    formats         Darknet and Caffe, which list layers already and go straight to a graph
    checks          comparing the written spec with its source
    source_keys     which of the source's tensors each weight was made from

To add a rule for a PyTorch operation, see `torch/aten/table.py`.
"""
