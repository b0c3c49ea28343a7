# The source of docs/errors.md. `wrong` and `right` are layers for a 3×32×32 input, unless they have
# their own `input`. `run` is the command that reports the mistake, if plain `check` doesn't.

yaml-syntax:
  about: The file isn't valid YAML, or YAML would read it otherwise than it is meant. Tabs, missing dashes and spaces, fields that aren't indented, full-width punctuation, unknown tags, a second document and other encodings than UTF-8 and UTF-16 all come here.
  wrong: |
    - conv:
      out: 8
      kernel: 3
  right: |
    - conv:
        out: 8
        kernel: 3
duplicate-key:
  about: A mapping has the same key twice. Other YAML readers silently keep the last.
  wrong: |
    - conv: {out: 8, kernel: 3, out: 16}
  right: |
    - conv: {out: 16, kernel: 3}
unknown-file:
  about: A spec, or an entry of `use`, is neither a readable file nor a bundled name. `use` paths are relative to the file that holds them.
  wrong: |
    use: [resnet_50]
    input: [3, 32, 32]
    layers:
      - bottleneck: {width: 16}
  right: |
    use: [resnet50]
    input: [3, 32, 32]
    layers:
      - bottleneck: {width: 16}
unknown-layer:
  about: The type is no built-in layer, no registered operator, and no block of this file or of one that it uses.
  wrong: |
    - Conv2d: {out_channels: 8, kernel_size: 3}
  right: |
    - conv: {out: 8, kernel: 3}
unknown-field:
  about: The layer, block or section has no such key. Input channels and features are inferred, so they are never written.
  wrong: |
    - conv: {out: 8, kernel_size: 3}
  right: |
    - conv: {out: 8, kernel: 3}
missing-field:
  about: A field without a default, or a `required` param, isn't given.
  wrong: |
    - conv: {out: 8}
  right: |
    - conv: {out: 8, kernel: 3}
bad-value:
  about: A value has the wrong type or is out of range. When it came through a param, the report points to where it was first written.
  wrong: |
    - conv: {out: 8, kernel: 3, padding: sane}
  right: |
    - conv: {out: 8, kernel: 3, padding: same}
bad-expression:
  about: An expression can't be read or has no value. Inside `{...}` and `[...]`, one with a comma or a bracket needs quotes.
  wrong: |
    - conv: {out: max($in, 8), kernel: 3}
  right: |
    - conv: {out: "max($in, 8)", kernel: 3}
unknown-name:
  about: No param, variant, output or earlier layer has this name. A layer can read the earlier layers of its own list and of the lists around it in the same block.
  wrong: |
    - conv: {name: stem, out: 8, kernel: 1}
    - relu
    - add: [prev, stme]
  right: |
    - conv: {name: stem, out: 8, kernel: 1}
    - relu
    - add: [prev, stem]
bad-name:
  about: A name is used twice in one scope, holds other characters than ASCII letters, digits and `_`, or is reserved by Python, `nn.Module` or archspec.
  wrong: |
    - conv: {name: train, out: 8, kernel: 3}
  right: |
    - conv: {name: stem, out: 8, kernel: 3}
channels-last:
  about: The input looks like height × width × channels. If its last axis really is that small, write the mapping form.
  wrong: |
    input: [32, 32, 3]
    layers: [relu]
  right: |
    input: [3, 32, 32]
    layers: [relu]
ambiguous-input:
  about: The input seems to lack the channels or to include the batch. The mapping form, `{channels, length}` or `{channels, depth, height, width}`, says that it is meant.
  wrong: |
    input: [1, 3, 32, 32]
    layers: [relu]
  right: |
    input: [3, 32, 32]
    layers: [relu]
window-misfit:
  about: The windows don't tile the input, and rounding down would cut off real input. See [window arithmetic](windows.md).
  wrong: |
    input: [3, 224, 224]
    layers:
      - conv: {out: 96, kernel: 11, stride: 4}
  right: |
    input: [3, 227, 227]
    layers:
      - conv: {out: 96, kernel: 11, stride: 4}
window-too-large:
  about: A window is larger than its padded input, a pool's window would hold only padding, or the input is too small to reflect or wrap.
  wrong: |
    - maxpool: 8
    - conv: {out: 8, kernel: 5}
  right: |
    - maxpool: 8
    - conv: {out: 8, kernel: 5, padding: same}
shape-mismatch:
  about: Operands don't match, `groups` doesn't divide the channels, or a layer can't take the shape that it receives.
  wrong: |
    input: [4, 45, 80]
    layers:
      - conv: {name: p4, out: 8, kernel: 1}
      - conv: {out: 8, kernel: 3, stride: 2, padding: 1}
      - upsample: 2
      - concat: [prev, p4]
  right: |
    input: [4, 45, 80]
    layers:
      - conv: {name: p4, out: 8, kernel: 1}
      - conv: {out: 8, kernel: 3, stride: 2, padding: 1}
      - upsample: {like: p4}
      - concat: [prev, p4]
unused-layer:
  about: Nothing reads a layer's value. Layers that only something switched off would read are dropped without an error.
  wrong: |
    - conv: {name: boxes, out: 4, kernel: 1}
    - conv: {name: scores, out: 1, kernel: 1, from: input}
  right: |
    input: [3, 32, 32]
    outputs: [boxes, scores]
    layers:
      - conv: {name: boxes, out: 4, kernel: 1}
      - conv: {name: scores, out: 1, kernel: 1, from: input}
cycle:
  about: Blocks call each other, files use each other, or an alias stands inside its own anchor.
  wrong: |
    input: [3, 32, 32]
    blocks:
      again: {layers: [relu, again]}
    layers: [again]
  right: |
    - relu: {repeat: 2}
limit:
  about: The spec is beyond one of the [limits](language.md#limits), or the network doesn't fit in memory.
  wrong: |
    - relu: {repeat: 10 ** 9}
  right: |
    - relu: {repeat: 10}
over-budget:
  about: The network has more parameters or MACs than `--max-params` or `--max-macs` allows.
  run: check --quiet --max-params 10K
  wrong: |
    - linear: 10
  right: |
    - global_avgpool
    - linear: 10
unsupported:
  about: A layer can't be exported as asked.
  run: build --export onnx --dynamic
  wrong: |
    - linear: 10
  right: |
    - global_avgpool
    - linear: 10
unused-param:
  about: A warning. No expression reads the param, so setting it changes nothing.
  wrong: |
    params: {classes: 10}
    input: [64]
    layers:
      - linear: 10
  right: |
    params: {classes: 10}
    input: [64]
    layers:
      - linear: $classes
unused-labels:
  about: A warning. There are not as many labels as scores, so the labels are left out.
  wrong: |
    labels: [cat, dog]
    input: [64]
    layers:
      - linear: 3
  right: |
    labels: [cat, dog, owl]
    input: [64]
    layers:
      - linear: 3
stacked-linear:
  about: A warning. Two linear layers with no activation between them can do no more than one.
  wrong: |
    - linear: 64
    - linear: 10
  right: |
    - linear: {out: 64, act: relu}
    - linear: 10
constant-softmax:
  about: A warning. A softmax over one channel always gives 1.
  wrong: |
    - linear: {out: 1, act: softmax}
  right: |
    - linear: {out: 1, act: sigmoid}
