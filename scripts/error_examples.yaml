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
      - conv: {out: 8, kernel: 3, stride: 2, padding: 1, act: relu}
      - upsample: 2
      - concat: [prev, p4]
  right: |
    input: [4, 45, 80]
    layers:
      - conv: {name: p4, out: 8, kernel: 1}
      - conv: {out: 8, kernel: 3, stride: 2, padding: 1, act: relu}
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
  about: A warning. Two linear layers with no activation between them can do no more than one. A low-rank pair, which is narrowest in the middle, and a pair with a frozen layer are taken to be meant.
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
constant-output:
  about: A warning. The output is the same for every input, as after a `layernorm` of one channel, an `instancenorm` before a global average, or `dropout` of 1.
  wrong: |
    - conv: {out: 8, kernel: 3, act: relu}
    - instancenorm
    - global_avgpool
    - linear: 10
  right: |
    - conv: {out: 8, kernel: 3, norm: instancenorm, act: relu}
    - global_avgpool
    - linear: 10
no-gradient:
  about: A warning. Some weights can never change. They lie behind a step function such as `round` or `sign`, or behind zeros that stay zero, as they do before a ReLU. Zeros at the end of a branch are no mistake.
  wrong: |
    - conv: {out: 8, kernel: 3, act: sign}
    - linear: 10
  right: |
    - conv: {out: 8, kernel: 3, act: tanh}
    - linear: 10
zeros-before-relu:
  about: A warning. With a weight of zeros, a ReLU sees only the bias, so each unit whose bias starts negative stays off for good.
  wrong: |
    - conv: {out: 8, kernel: 3, init: zeros, act: relu}
    - linear: 10
  right: |
    - conv: {out: 8, kernel: 3, act: relu}
    - linear: 10
linear-network:
  about: A warning. The outputs are linear in the inputs, apart from a closing softmax or sigmoid, so further layers add nothing. A max pool counts as non-linear.
  wrong: |
    - conv: {out: 8, kernel: 3}
    - conv: {out: 8, kernel: 3}
    - linear: 10
  right: |
    - conv: {out: 8, kernel: 3, act: relu}
    - conv: {out: 8, kernel: 3, act: relu}
    - linear: 10
squashed-twice:
  about: A warning. A softmax of probabilities can't be confident. Among 10 classes it never gives one more than 23%. A sigmoid that follows or precedes a closing softmax or sigmoid comes here too.
  wrong: |
    - linear: {out: 10, act: softmax}
    - softmax
  right: |
    - linear: {out: 10, act: softmax}
rectified-scores:
  about: 'A warning. A class whose score a ReLU cuts off gets no gradient. An output is class scores if a softmax follows, or if `task`, `labels` or the param `classes` say so. If the spec says nothing, so is a vector of 2 to 1,000 numbers, unless that is a multiple of 32 or the input''s size. For other numbers, write `task: regress`.'
  wrong: |
    - linear: {out: 10, act: relu}
  right: |
    - linear: 10
cancelled-bias:
  about: A note. A norm that subtracts each channel's mean cancels the bias before it. That costs only its parameters.
  run: check
  wrong: |
    - conv: {out: 8, kernel: 3}
    - batchnorm
    - relu
  right: |
    - conv: {out: 8, kernel: 3, norm: batchnorm}
    - relu
detached-weights:
  about: A note. Some weights reach the outputs only through a `detach`, so they never change.
  run: check
  wrong: |
    - conv: {out: 8, kernel: 3, act: relu}
    - detach
    - linear: 10
  right: |
    - conv: {out: 8, kernel: 3, act: relu, freeze: true}
    - linear: 10
field-exceeds-input:
  about: A note. Even along the shortest path, a conv's input has a receptive field as large as the network's input. This is usual when a design for large pictures is used on small ones.
  run: check
  wrong: |
    - conv: {out: 8, kernel: 3, stride: 2, padding: same, act: relu, repeat: 5}
    - conv: {out: 8, kernel: 3, padding: same, act: relu}
    - linear: 10
  right: |
    - conv: {out: 8, kernel: 3, stride: 2, padding: same, act: relu, repeat: 3}
    - conv: {out: 8, kernel: 3, padding: same, act: relu}
    - linear: 10
small-field:
  about: A note. The output, or the map that it pools, sees at most a twelfth of each side of an input of 64 or more. A network that restores its input gets no such note.
  run: check
  wrong: |
    input: [3, 224, 224]
    layers:
      - conv: {out: 8, kernel: 3, padding: same, act: relu, repeat: 3}
      - global_avgpool
      - linear: 10
  right: |
    input: [3, 224, 224]
    layers:
      - conv: {out: 8, kernel: 3, stride: 2, padding: same, act: relu, repeat: 5}
      - global_avgpool
      - linear: 10
switched-off-operand:
  about: A note. A layer that is switched off passes its input on, so a sum that names it still adds something. A shortcut's projection, whose name says so or whose `if` reads `$in` or a stride, gets no note.
  run: check
  wrong: |
    - conv: {name: a, out: 8, kernel: 1, act: relu}
    - conv: {name: b, out: 8, kernel: 1, if: false}
    - add: [a, b]
  right: |
    - conv: {name: a, out: 8, kernel: 1, act: relu}
    - conv: {name: b, out: 8, kernel: 1, if: false}
    - add: {from: [a, b], if: false}
vanishing-signal:
  about: A warning of [`inspect`](inspect.md). Hardly any of the output depends on the input. The line is where that begins.
  run: inspect
  wrong: |
    - conv: {out: 8, kernel: 3, padding: same, act: relu, bias_init: -20}
    - linear: 10
  right: |
    - conv: {out: 8, kernel: 3, padding: same, act: relu}
    - linear: 10
exploding-signal:
  about: A warning of [`inspect`](inspect.md). The output is over a million.
  run: inspect
  wrong: |
    - linear: {out: 64, act: relu, init: {normal: 1}, repeat: 12}
    - linear: 10
  right: |
    - linear: {out: 64, act: relu, init: kaiming, repeat: 12}
    - linear: 10
vanishing-gradient:
  about: A warning of [`inspect`](inspect.md). The output follows the input, but next to no gradient reaches the first weights.
  run: inspect
  wrong: |
    - linear: {out: 4, init: {normal: 1e+9}, act: tanh}
    - linear: 10
  right: |
    - linear: {out: 4, act: tanh}
    - linear: 10
exploding-gradient:
  about: A warning of [`inspect`](inspect.md). A change in the first layer comes out tens of thousands of times as large, as in a deep stack of batch norms without shortcuts.
  run: inspect
  wrong: |
    - linear: {out: 32, norm: batchnorm, act: relu, repeat: 50}
    - linear: 10
  right: |
    - linear: {out: 32, norm: batchnorm, act: relu}
    - residual: {repeat: 49, body: [linear: {out: 32, norm: batchnorm, act: relu}]}
    - linear: 10
not-finite:
  about: A warning of [`inspect`](inspect.md). A layer gives NaN or infinity, forward or back.
  run: inspect
  wrong: |
    - linear: {out: 8, act: sqrt}
    - linear: 10
  right: |
    - linear: {out: 8, act: softplus}
    - sqrt
    - linear: 10
