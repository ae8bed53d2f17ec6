id: web
status_port: 80
status_http: true
launchables:
  app: {launchable_type: hoist, version: {id: "1", artifact_name: other}}
