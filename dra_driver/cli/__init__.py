"""The `dra-driver` command. Each subcommand imports what it needs when it runs, to keep the plugin small."""
