"""What people use on a store: the command line, the LangGraph saver, the server and its page."""
