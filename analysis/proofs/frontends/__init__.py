"""Text or IR in, a model out. No front end decides anything."""
