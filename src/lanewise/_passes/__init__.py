"""From the front end's IR to the tasks that a back end prints. `pipeline` lists the passes in order."""
