"""The places where uses of APIs are found."""
