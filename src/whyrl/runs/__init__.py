"""The run folder and its files, policy files, migrations, and the loaded agent."""
