"""Makes one model of several: when one is spent or out of reach, the next takes the Step."""
