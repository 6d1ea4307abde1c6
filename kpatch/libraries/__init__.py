"""All that knows aiter, FlyDSL or Triton."""
