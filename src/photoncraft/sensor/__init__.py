"""What a camera does to a picture besides adding noise, measured from the data."""
