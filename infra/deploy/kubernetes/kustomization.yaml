# Kafka and the bucket are yours. Name them in settings.yaml and your image below, then:
#
#   kubectl create namespace flamelake
#   for name in READ WRITE ADMIN WORKER; do echo "FLAMELAKE_${name}_TOKEN=$(openssl rand -hex 16)"; done >.env
#   kubectl -n flamelake create secret generic flamelake --from-env-file .env    # add any AWS_ keys and FLAMELAKE_KAFKA_PASSWORD first
#   kubectl apply -k .
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: flamelake
resources: [settings.yaml, receiver.yaml, ingester.yaml, query.yaml, watcher.yaml, worker.yaml, agent.yaml]
images:
  - { name: flamelake, newName: flamelake, newTag: 0.1.0 }
