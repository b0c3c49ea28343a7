"""What is wrong with a spec: the record, the codes and their rendering."""
