"""`vidgraph run` on the cluster whose head this is. `ray submit` copies it there:

    ray submit deploy/cluster.yaml deploy/job.py -- INPUT -o OUT --device cuda

Ray joins the arguments with spaces and gives them to the head's shell. Quote twice any that has
a space, `*`, `?` or `&`: `"'s3://bucket/day 1/*.mp4'"`.
"""

import sys

from vidgraph.cli.main import main

if __name__ == "__main__":
    sys.argv = ["vidgraph", "run", "--address", "auto", *sys.argv[1:]]
    main()
