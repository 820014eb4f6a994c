# Include this in .gitlab-ci.yml, and set two variables of the project:
#   KUBE_DISCOVERY_PROXY_SOURCE  where pip finds this program, such as git+https://HOST/PATH@v0.5.0
#   COMMENT_TOKEN                a masked project access token, with the role Reporter and the scope api
# This has not run on GitLab itself.
can-i-merge:
  image: python:3.13
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  interruptible: true
  variables:
    GIT_DEPTH: "0"
  before_script:
    - apt-get update && apt-get install --yes --no-install-recommends jq kubectl
    - curl --fail --silent --show-error https://get.helm.sh/helm-v3.19.0-linux-amd64.tar.gz
      | tar --extract --gzip --strip-components 1 --directory /usr/local/bin linux-amd64/helm
    # Outside the checkout, where the merge request can plant no module.
    - (cd / && pip install "$KUBE_DISCOVERY_PROXY_SOURCE")
  script:
    - |
      comment=$(mktemp)
      code=0
      kube-discovery-proxy scan --base "$CI_MERGE_REQUEST_DIFF_BASE_SHA" -o markdown > "$comment" || code=$?
      if [ ! -s "$comment" ]; then
        echo "Cannot tell whether to merge: the check failed. Its log has the cause." > "$comment"
      fi
      cat "$comment"
      mark='<!-- kube-discovery-proxy -->'
      printf '\n%s\n' "$mark" >> "$comment"
      api() { curl --fail --silent --show-error --header "PRIVATE-TOKEN: $COMMENT_TOKEN" "$@"; }
      notes="$CI_API_V4_URL/projects/$CI_MERGE_REQUEST_PROJECT_ID/merge_requests/$CI_MERGE_REQUEST_IID/notes"
      me=$(api "$CI_API_V4_URL/user" | jq .id)
      ours='first(.[] | select(.author.id == $me and (.body | contains($mark))) | .id)'
      id=$(api "$notes?sort=asc&per_page=100" | jq --argjson me "$me" --arg mark "$mark" "$ours")
      if [ -n "$id" ]; then
        api --request PUT --data-urlencode "body@$comment" "$notes/$id" > /dev/null
      else
        api --request POST --data-urlencode "body@$comment" "$notes" > /dev/null
      fi
      exit "$code"
