"""The YAML writer: a decompiler from a graph to a spec that a person would want to edit.

`writer.write_spec` is the entry point, and `contents.contents_of` runs the middle stages:

    recover       graph to instances: layers with their norm and activation, containers, calls
    fold          instances to slots: alike calls become one block, alike neighbours one `repeat`
    emit          slots to text
    round_trip    the text is loaded back, and must be the same computation

Two terms recur. An *instance* (`instances.py`) is one use of a layer at one place in the graph. A
*slot* (`fold/slots.py`) is one line of the spec, which stands for an instance in each call of its
block.
"""
