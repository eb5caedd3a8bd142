"""Tables in, arrays out. Every check on the data is made here, before anything is compiled."""
