"""The margins that several checks share. Each other one stands beside the check that it decides."""

ROUNDING = 1e-5  # of a value: float32 keeps seven digits, and a sum over steps loses up to two
EXACT = 1e-3  # of a one-step change: float32's rounding of a state that is far larger than its change
TINY = 1e-300  # keeps a divisor from 0, and changes no other quotient
LUCK = 4  # standard errors, which luck passes once in 16,000
# A fault that is certain, and not just a good fit, is reported at a part of the tolerance.
STRICTER = 10
