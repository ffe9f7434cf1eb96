"""The web page and the HTTP endpoint of `chs serve`."""
