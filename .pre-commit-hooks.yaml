- id: archspec-check
  name: archspec check
  description: Check the network specs that a commit changes, and those that use a changed file.
  entry: archspec check --quiet --affected
  language: python
  files: \.ya?ml$
  # A commit that only deletes a used file passes no file name, but breaks a spec all the same.
  always_run: true
  require_serial: true
