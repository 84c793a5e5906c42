"""Attribution of a prediction to times and channels."""
