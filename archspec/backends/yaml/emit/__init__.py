"""The writer's last stage: printing a spec's contents.

defaults    the file's `defaults`, and the fields that can then be left out
wiring      the fields that name other layers
printing    sections, layers and values as YAML
lines       wrapping, and comments
"""
