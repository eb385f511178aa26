"""`fewdiv report`: where one method fails on a suite. It reads result files, and runs no method."""
