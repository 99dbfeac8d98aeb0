"""The nets in models/, and smaller ones of the same kinds."""
