"""Signals: functions of Evidence. The baselines among them may also use other samples and further models."""
