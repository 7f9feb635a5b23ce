"""Creating the projects that `topeka init` and `topeka demo` write.

`proposal` drives `init`: `preview` reads the first rows, `detection` infers what each column holds,
`features` pairs the two sources' columns into features, `census` decodes Census files, and
`rendering` formats topeka.toml. `project_files` writes the result.
"""
