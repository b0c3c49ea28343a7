"""The command line. Each command imports its back end in its body, so that `check` stays light."""
