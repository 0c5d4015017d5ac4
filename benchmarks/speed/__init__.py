"""Rates, time and memory of training, beside other libraries'."""
