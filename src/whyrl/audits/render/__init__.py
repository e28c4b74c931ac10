"""The sentences, figures and files of an audit."""
