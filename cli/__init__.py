"""The `fewdiv` command. Heavy libraries are imported inside commands, to keep `--help` fast."""
