"""What stands in for stages 2 and 4 where rows are cut from sequences laid end to end."""
