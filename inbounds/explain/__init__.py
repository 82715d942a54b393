"""One offline HTML page that pictures a program or a map."""
