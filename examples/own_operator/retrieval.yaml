description: An image descriptor for retrieval. It needs the `gem_pool` layer from this folder.
use: [resnet18]
input: [3, 224, 224]

layers:
  - resnet18: {name: backbone, until: layer4}
  - gem_pool: {name: pool, p: 3}
  - linear: {name: whiten, out: 128}
  - l2norm
