# Shows helm's render to gitsync, and gives helm what comes back. See post_renderer.py for the other end of these pipes.
# The verdict comes last, so that helm never applies a render that was cut short.
exec 3<"$GITSYNC_PIPES/answer" 4<"$GITSYNC_PIPES/verdict"
cat >"$GITSYNC_PIPES/render" && cat <&3 && read -r verdict <&4 && [ "$verdict" = go ]
