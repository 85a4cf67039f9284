"""The data sets' official measures. All figures are in percent."""
