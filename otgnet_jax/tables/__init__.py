"""Tables of text, numbers and times, whatever they describe."""
