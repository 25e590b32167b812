from dmp_saliency.cli import main

main()
