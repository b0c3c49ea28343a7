- id: archspec-check
  name: archspec check
  description: Check that network specs are valid. Set `files` to match yours.
  entry: archspec check --quiet
  language: python
  files: (^|/)(spec|specs/[^/]+|[^/]+\.archspec)\.ya?ml$
