version: v2
plugins:
  - local: [go, tool, protoc-gen-go]
    out: proto
    opt: paths=source_relative
  - local: [go, tool, protoc-gen-connect-go]
    out: proto
    opt: paths=source_relative
