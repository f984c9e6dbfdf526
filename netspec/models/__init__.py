"""What policies, critics and regressors share: how they are wired, and their pure functions."""
