"""OTF2 traces, from Score-P and EZTrace."""
